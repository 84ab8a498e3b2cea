"""The model's data, as in Volcano's pkg/scheduler/api. Other layers may read it, and never change it."""
