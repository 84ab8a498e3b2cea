"""What a scheduling cycle runs. Mirrors pkg/scheduler/actions."""
