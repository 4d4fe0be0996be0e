"""The parts of the endpoint for model routes."""
