package wal

import (
	"os"
	"syscall"
)

// syncData is Sync without the file's times, which would cost a write to the file system's journal.
func syncData(f *os.File) error { return syscall.Fdatasync(int(f.Fd())) }
