"""Render runs for people and for programs."""
