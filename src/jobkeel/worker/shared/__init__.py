"""What the supervisor's main thread and the services share."""
