"""The two ends of a run on another machine: the town's gateway, and `gtd-worker`."""
