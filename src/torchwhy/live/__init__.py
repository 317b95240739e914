"""What is done while a job runs: watching for a stall, following its recording, and attaching to it."""
