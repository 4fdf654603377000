"""The machinery under the handles: what is stored, how it is verified, and what stays in memory."""
