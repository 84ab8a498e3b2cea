"""The predicates plugin. Mirrors pkg/scheduler/plugins/predicates/predicates.go."""
