"""The session, and how the plugins' answers combine. Mirrors pkg/scheduler/framework."""
