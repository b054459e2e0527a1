"""What a job takes along from the moment of its submission: a snapshot of its code, and its variables."""
