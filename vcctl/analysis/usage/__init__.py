"""Who uses the GPUs: now, and over a past period."""
