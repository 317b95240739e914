"""`torchwhy bisect`: find the package and release, or the commit, that made training slower."""
