"""What rules of every family share."""
