"""Job execution: dispatch to a thread or a worker process, scheduling and queue time."""
