source (status dirname)/vcctl.fish
