"""What queues hold, and what a change would do."""
