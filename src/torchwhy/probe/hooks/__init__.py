"""Every change that the probe makes to the host process."""
