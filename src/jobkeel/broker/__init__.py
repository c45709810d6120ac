"""RabbitMQ as the carrier of job ids. The SQL store stays the truth."""
