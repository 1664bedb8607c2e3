"""What a job reads, what it must do, and what that will take."""
