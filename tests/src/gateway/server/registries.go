// Git over smart HTTP, a pip index and an npm registry. Every repository and package exists.

package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"
)

// segment gives the name in /PREFIX/NAME/...
func segment(r *http.Request) string {
	return strings.Split(r.URL.Path, "/")[2]
}

func serveGit(w http.ResponseWriter, r *http.Request, body []byte) {
	user, password, _ := r.BasicAuth()
	if password != os.Getenv("GIT_PASSWORD") {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	git := must(exec.LookPath("git"))
	check(exec.Command(git, "init", "--bare", "--initial-branch=main", inFolder("git", segment(r))).Run())
	// CGI cannot take a chunked body.
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	variables := []string{"GIT_PROJECT_ROOT=" + inFolder("git"), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=" + user}
	(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Root: "/git", Env: variables}).ServeHTTP(w, r)
}

func wheel(name string) []byte {
	var packed bytes.Buffer
	archive, about := zip.NewWriter(&packed), name+"-1.0.dist-info/"
	for _, file := range [][2]string{
		{name + ".py", "GREETING = 'hello from pip'\n"},
		{about + "METADATA", "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0\n"},
		{about + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"},
		{about + "RECORD", ""},
	} {
		io.WriteString(must(archive.Create(file[0])), file[1])
	}
	archive.Close()
	return packed.Bytes()
}

func servePip(w http.ResponseWriter, r *http.Request) {
	name := segment(r)
	if strings.HasSuffix(r.URL.Path, ".whl") {
		w.Write(wheel(name))
		return
	}
	w.Header().Set("Content-Type", "text/html")
	file := name + "-1.0-py3-none-any.whl"
	fmt.Fprintf(w, `<!DOCTYPE html><a href="%s#sha256=%x">%s</a>`, file, sha256.Sum256(wheel(name)), file)
}

func tarball(manifest object) []byte {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, file := range [][2]string{
		{"package/package.json", string(must(json.Marshal(manifest)))},
		{"package/index.js", "module.exports = 'hello from npm';\n"},
	} {
		check(archive.WriteHeader(&tar.Header{Name: file[0], Mode: 0o644, Size: int64(len(file[1]))}))
		io.WriteString(archive, file[1])
	}
	archive.Close()
	compressor.Close()
	return packed.Bytes()
}

func serveNpm(w http.ResponseWriter, r *http.Request) {
	name := segment(r)
	manifest := object{"name": name, "version": "1.0.0"}
	if strings.HasSuffix(r.URL.Path, ".tgz") {
		w.Write(tarball(manifest))
		return
	}
	digest := sha512.Sum512(tarball(manifest))
	version := with(manifest, object{"dist": object{
		"tarball":   fmt.Sprintf("https://%s/npm/%s/-/%s-1.0.0.tgz", r.Host, name, name),
		"integrity": "sha512-" + base64.StdEncoding.EncodeToString(digest[:]),
	}})
	w.Header().Set("Content-Type", "application/json")
	sendGzip(w, must(json.Marshal(object{
		"name": name, "dist-tags": object{"latest": "1.0.0"}, "versions": object{"1.0.0": version},
	})))
}
