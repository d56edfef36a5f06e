"""All SQL, embedded PostgreSQL and file storage."""
