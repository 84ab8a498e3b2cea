"""What vcctl stores. Each format has a version, and every later release must read it."""
