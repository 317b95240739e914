"""Start the user's command with the probe in its Python processes."""

from .child import Outcome, record_command
from .command import resolve_command
from .folder import create_folder, newest_recording, write_manifest

__all__ = ["Outcome", "create_folder", "newest_recording", "record_command", "resolve_command", "write_manifest"]
