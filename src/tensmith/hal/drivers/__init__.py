"""The drivers that come with Tensmith."""
