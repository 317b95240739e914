"""One cause to a file. Each defines `RULE`, and its docstring is its page in the manual."""
