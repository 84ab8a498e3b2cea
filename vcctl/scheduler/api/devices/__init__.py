"""Shared GPUs and DRA devices, card by card. Mirrors pkg/scheduler/api/devices."""
