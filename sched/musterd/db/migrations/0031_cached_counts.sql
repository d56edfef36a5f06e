-- The cached counts have a new form, and are made again when they are next read.
TRUNCATE survey;
