"""What mesh stores and sends."""
