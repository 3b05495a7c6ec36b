package admin

import (
	"net/http"
	"time"

	"tailrace/internal/trigger"
)

// Triggers is the routes of tailrace triggers. All need the token, as a dead letter has a document in it.
type Triggers struct {
	// Current returns the triggers that are in force, and an operator for them.
	Current func() ([]trigger.Trigger, trigger.Operator)
	Token   func() string
}

// triggerRequest is an HTTP request about the one trigger that its path names.
type triggerRequest struct {
	*http.Request
	operator trigger.Operator
	// named has the one trigger of the path.
	named []trigger.Trigger
}

// Register adds the routes.
func (t Triggers) Register(mux *http.ServeMux) {
	route(mux, t, "GET /triggers/{name}/dead-letters", func(r triggerRequest) (trigger.Letters, error) {
		return r.operator.List(r.Context(), r.named)
	})
	route(mux, t, "GET /triggers/{name}/dead-letters/{id}", func(r triggerRequest) (trigger.Letter, error) {
		return r.operator.Show(r.Context(), r.named[0], r.PathValue("id"))
	})
	route(mux, t, "POST /triggers/{name}/dead-letters/{id}/retry", func(r triggerRequest) (trigger.Retried, error) {
		const patience = 8 * time.Second // which leaves time for the call
		return r.retry(trigger.Retry{Force: r.URL.Query().Get("force") == "true", Patience: patience})
	})
	route(mux, t, "POST /triggers/{name}/dead-letters/{id}/discard", func(r triggerRequest) (trigger.Retried, error) {
		return r.retry(trigger.Retry{Discard: true})
	})
	route(mux, t, "POST /triggers/{name}/resume", func(r triggerRequest) (trigger.Resumed, error) {
		return r.operator.Resume(r.Context(), r.named[0])
	})
	route(mux, t, "GET /triggers/{name}/audit", func(r triggerRequest) (trigger.Audit, error) {
		return r.operator.Audit(r.Context(), r.named)
	})
}

func route[Answer any](mux *http.ServeMux, t Triggers, pattern string, answer func(triggerRequest) (Answer, error)) {
	serve := func(w http.ResponseWriter, r *http.Request, by string) error {
		all, operator := t.Current()
		operator.By = by
		named, err := trigger.Named(all, r.PathValue("name"))
		if err != nil {
			return err
		}
		body, err := answer(triggerRequest{Request: r, operator: operator, named: named})
		if err == nil {
			reply(w, http.StatusOK, body)
		}
		return err
	}
	mux.Handle(pattern, withToken(t.Token, "these routes", serve))
}

// failedCallError is a retry after which the dead letter is still there.
type failedCallError string

func (e failedCallError) Error() string { return "the dead letter is left: " + string(e) }

func (r triggerRequest) retry(how trigger.Retry) (trigger.Retried, error) {
	how.ID = r.PathValue("id")
	outcome, err := r.operator.Retry(r.Context(), r.named, how)
	if err != nil {
		return trigger.Retried{}, err
	}
	if outcome.Failed() {
		return trigger.Retried{}, failedCallError(outcome.Triggers[0].Cause)
	}
	return outcome.Triggers[0], nil
}
