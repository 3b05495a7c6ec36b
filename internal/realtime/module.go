package realtime

import (
	"embed"
	"net/http"
)

//go:embed browser/tailrace.js browser/tailrace.d.ts
var module embed.FS

// serveModule serves the browser's module and its types. They hold nothing secret, so any origin may have them.
func serveModule(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Access-Control-Allow-Origin", "*")
	w.Header().Set("Cache-Control", "max-age=300")
	w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
	http.ServeFileFS(w, r, module, "browser"+r.URL.Path)
}
