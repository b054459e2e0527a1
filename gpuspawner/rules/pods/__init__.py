"""What a granted pod gets, and what it means when it does not start."""
