"""Jobs, their logs and their resubmission."""
