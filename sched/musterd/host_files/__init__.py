"""Files that the server puts on hosts, fetches from them or deletes there, outside any job."""
