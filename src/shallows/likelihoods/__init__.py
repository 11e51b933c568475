"""What is assumed of the noise: the losses, and how its level and its shape are found."""
