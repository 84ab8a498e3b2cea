"""What other systems publish: Koordinator, HAMi, Kueue, exporters and YARN."""
