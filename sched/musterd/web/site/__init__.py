"""The public pages, on which volunteers look after their accounts. They have the names of BOINC's."""
