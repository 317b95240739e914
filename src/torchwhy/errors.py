class TorchwhyError(Exception):
    """Bad input. The message is one sentence that names the cause, fit to show to the user."""
