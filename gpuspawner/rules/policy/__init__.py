"""What the admin has written, and how it is read."""
