"""Every wrapper that torchwhy puts on a function of the host process."""
