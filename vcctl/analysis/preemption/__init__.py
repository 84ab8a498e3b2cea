"""Making room for a waiting gang: who may go, the least loss, and the holds that make the room go to it."""
