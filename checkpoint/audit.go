package checkpoint

import "time"

const maxAuditEntries = 50

// AuditEntry is something that a person asked of the pipeline.
type AuditEntry struct {
	Time time.Time `json:"time"`
	// By is a user and host, or the address of an HTTP client.
	By     string `json:"by"`
	Action string `json:"action"`
	// Detail never holds a filter, whose values may be secret.
	Detail string `json:"detail"`
}

// AddAuditEntry notes who asked for what, and forgets the oldest if there are too many.
func (r *Record) AddAuditEntry(by, action, detail string) {
	const maxDetail = 500
	if len(detail) > maxDetail {
		detail = detail[:maxDetail] + "…"
	}
	r.Audit = append(r.Audit, AuditEntry{Time: time.Now().UTC(), By: by, Action: action, Detail: detail})
	r.Audit = r.Audit[max(0, len(r.Audit)-maxAuditEntries):]
}
