"""`mhrisk stream`: scores each window when it closes, on Spark's Structured Streaming."""
