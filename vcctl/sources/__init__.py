"""Where objects come from: the API server, files, exporters, YARN."""
