package archive

// flushEvery is how many bytes are written between two flushes.
const flushEvery = 32 << 20

// flusher has the disk write while entries are still arriving, so that the sync before they move has little left to do.
type flusher struct {
	sync      func() error
	unflushed int
	// running gets the result of the flush in the background. It is nil if there is none.
	running chan error
}

// wrote starts a flush if one is due, and returns the error of the one before.
func (f *flusher) wrote(bytes int) error {
	f.unflushed += bytes
	isBusy := f.running != nil && len(f.running) == 0
	if f.unflushed < flushEvery || isBusy {
		return nil
	}
	if err := f.wait(); err != nil {
		return err
	}
	f.unflushed = 0
	result := make(chan error, 1)
	f.running = result
	go func() { result <- f.sync() }()
	return nil
}

// finish returns once all is on disk. The error of every flush counts, since the kernel reports a lost write only once.
func (f *flusher) finish() error {
	if err := f.wait(); err != nil {
		return err
	}
	return f.sync()
}

func (f *flusher) wait() error {
	if f.running == nil {
		return nil
	}
	err := <-f.running
	f.running = nil
	return err
}
