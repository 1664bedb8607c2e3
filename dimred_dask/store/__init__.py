"""Where results are kept, and how they are written so that no crash leaves part of one."""
