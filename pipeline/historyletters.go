package pipeline

// forgetLetters drops the recent dead letters, which have the starts of their messages.
func (h *history) forgetLetters() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.letters = nil
}
