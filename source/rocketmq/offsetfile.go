package rocketmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
)

// The versions of the format. Stored files outlive releases: a change needs a new version, and these
// must still open. A file has the second only while it has an intent, which the first cannot hold.
const plainVersion, intentVersion = 1, 2

type offsetDocument struct {
	Version int            `json:"version"`
	Offsets []storedOffset `json:"offsets"`
}

type storedOffset struct {
	queueKey
	Offset int64 `json:"offset"`
	// Intent is that of a batch which is open at the offset.
	Intent string `json:"intent,omitempty"`
}

// offsetFile keeps a broadcasting instance's offsets and intents.
type offsetFile struct {
	path string
	lock *os.File

	mu      sync.Mutex
	offsets map[queueKey]storedOffset
}

// offsetFileOf neither locks nor reads the file.
func offsetFileOf(dir, group string) *offsetFile {
	return &offsetFile{path: filepath.Join(dir, group+".json"), offsets: map[queueKey]storedOffset{}}
}

func openOffsetFile(dir, group string) (*offsetFile, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, fmt.Errorf("offset_dir: %w", err)
	}
	f := offsetFileOf(dir, group)
	var err error
	if f.lock, err = os.Create(f.path + ".lock"); err != nil {
		return nil, fmt.Errorf("offset_dir: %w", err)
	}
	if err = syscall.Flock(int(f.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		err = fmt.Errorf("%s is in use; give each instance and source an offset_dir of its own: %w", f.path, err)
	} else {
		err = f.read()
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *offsetFile) read() error {
	text, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var document offsetDocument
	if err := json.Unmarshal(text, &document); err != nil {
		return fmt.Errorf("%s is damaged; restore it, or remove it to begin at start_from: %w", f.path, err)
	}
	if document.Version != plainVersion && document.Version != intentVersion {
		return fmt.Errorf("%s has format version %d, and this release reads up to version %d; run the release that wrote it", f.path, document.Version, intentVersion)
	}
	for _, o := range document.Offsets {
		f.offsets[o.queueKey] = o
	}
	return nil
}

func (f *offsetFile) load(_ context.Context, keys []queueKey) (map[queueKey]int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	offsets := map[queueKey]int64{}
	for _, key := range keys {
		if stored, found := f.offsets[key]; found {
			offsets[key] = stored.Offset
		}
	}
	return offsets, nil
}

// intentAt returns the queue's intent, if that is at the offset.
func (f *offsetFile) intentAt(key queueKey, offset int64) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if stored := f.offsets[key]; stored.Offset == offset {
		return stored.Intent
	}
	return ""
}

// store erases the intents of the queues that it moves.
func (f *offsetFile) store(_ context.Context, offsets map[queueKey]int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := maps.Clone(f.offsets)
	for key, offset := range offsets {
		if stored, found := all[key]; !found || stored.Offset != offset {
			all[key] = storedOffset{queueKey: key, Offset: offset}
		}
	}
	return f.writeLocked(all)
}

// record stores the offsets with an intent, which may be empty.
func (f *offsetFile) record(intent string, offsets map[queueKey]int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := maps.Clone(f.offsets)
	for key, offset := range offsets {
		all[key] = storedOffset{key, offset, intent}
	}
	return f.writeLocked(all)
}

func (f *offsetFile) writeLocked(all map[queueKey]storedOffset) error {
	document := offsetDocument{Version: plainVersion}
	for _, key := range slices.SortedFunc(maps.Keys(all), compareKeys) {
		document.Offsets = append(document.Offsets, all[key])
		if all[key].Intent != "" {
			document.Version = intentVersion
		}
	}

	text, err := json.MarshalIndent(document, "", " ")
	if err == nil {
		err = replaceFile(f.path, append(text, '\n'))
	}
	if err != nil {
		return fmt.Errorf("storing offsets: %w", err)
	}
	f.offsets = all
	return nil
}

// replaceFile leaves the old content or the new, whenever the machine stops.
func replaceFile(path string, content []byte) error {
	file, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f *offsetFile) close() { f.lock.Close() }
