package flow

import "chsink/internal/status"

// Coverage has only the worker's unfilled columns and its most frequent unknown fields.
func (w *Worker) Coverage() status.Mapping {
	plans := w.plans()
	if plans == nil {
		return status.Mapping{}
	}
	s := status.Mapping{FrequentUnknown: plans.Coverage().UnknownFields()}
	s.Unfilled, s.UnfilledCount = plans.Coverage().Unfilled(status.MostUnfilled)
	return s
}
