package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// fineTimer sleeps for less than a millisecond, which Go's timers round up to
// one. It waits in the network poller, so it ties up no thread.
type fineTimer struct {
	*os.File
	fd int
}

func newFineTimer() (fineTimer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	return fineTimer{os.NewFile(uintptr(fd), "timer"), fd}, err
}

func (t fineTimer) sleepUntil(when time.Time) error {
	left := time.Until(when)
	if left <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(left))}, nil); err != nil {
		return err
	}
	var expiries [8]byte
	_, err := t.Read(expiries[:])
	return err
}
