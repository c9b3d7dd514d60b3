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

// offsetFileVersion is that of the format. Stored files outlive releases: a change
// needs a new version, and this one must still open.
const offsetFileVersion = 1

type offsetDocument struct {
	Version int            `json:"version"`
	Offsets []storedOffset `json:"offsets"`
}

type storedOffset struct {
	queueKey
	Offset int64 `json:"offset"`
}

// offsetFile keeps a broadcasting instance's offsets.
type offsetFile struct {
	path string
	lock *os.File

	mu      sync.Mutex
	offsets map[queueKey]int64
}

// offsetFileOf neither locks nor reads the file.
func offsetFileOf(dir, group string) *offsetFile {
	return &offsetFile{path: filepath.Join(dir, group+".json"), offsets: map[queueKey]int64{}}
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
	if document.Version != offsetFileVersion {
		return fmt.Errorf("%s has format version %d, and this release reads version %d; run the release that wrote it", f.path, document.Version, offsetFileVersion)
	}
	for _, o := range document.Offsets {
		f.offsets[o.queueKey] = o.Offset
	}
	return nil
}

func (f *offsetFile) load(_ context.Context, keys []queueKey) (map[queueKey]int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	offsets := map[queueKey]int64{}
	for _, key := range keys {
		if offset, found := f.offsets[key]; found {
			offsets[key] = offset
		}
	}
	return offsets, nil
}

func (f *offsetFile) store(_ context.Context, offsets map[queueKey]int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := maps.Clone(f.offsets)
	maps.Copy(all, offsets)
	document := offsetDocument{Version: offsetFileVersion}
	for _, key := range slices.SortedFunc(maps.Keys(all), compareKeys) {
		document.Offsets = append(document.Offsets, storedOffset{key, all[key]})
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
