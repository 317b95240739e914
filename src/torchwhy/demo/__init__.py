"""The job that `torchwhy demo` trains."""
