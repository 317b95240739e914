"""Training loops whose true time on a GPU is known, and a stand-in GPU for machines that have none.

show.py prints a loop's report beside its truth. CONTRIBUTING.md says what the stand-in models.
"""
