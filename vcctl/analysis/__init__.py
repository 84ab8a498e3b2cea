"""Pure functions of a snapshot: statistics, diagnosis, fixes, victims, pressure, GPU accounting."""
