"""What was held and used, and when it is taken back."""
