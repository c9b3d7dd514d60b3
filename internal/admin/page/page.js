// The page's loop: ask for the overview, and draw it. Each of the other files draws one part.
import {getOverview} from "./api.js";
import {keepingPlace} from "./dom.js";
import {showHeader} from "./header.js";
import {showInstances} from "./instances.js";
import {mappingList} from "./list.js";
import {dropToken, showPermit, watchTokenForm} from "./token.js";

// A hidden tab asks only often enough to keep its title true.
const refreshEvery = 2000, refreshHiddenEvery = 30000;

// page is what all parts share. overview is the latest answer of api/instances, and away is the
// reason why there is none that is newer.
const page = {overview: null, away: null, refresh};
const list = mappingList(page);
let asked = 0, timer;

async function refresh() {
  const turn = ++asked;
  clearTimeout(timer);

  let overview = page.overview, away = null;
  try {
    overview = await getOverview();
  } catch (error) {
    away = error;
  }
  if (turn !== asked) return; // a later request is under way, perhaps with another token

  timer = setTimeout(refresh, document.hidden ? refreshHiddenEvery : refreshEvery);
  // sink itself gives anyone the overview, so a 401 is not its own.
  if (away?.status === 401) dropToken("Something in front of sink, such as a proxy, has refused the token.");
  if (!away && overview.permit.token === "wrong") dropToken("That token is wrong: it is not the one of http.token.");
  Object.assign(page, {overview, away});
  keepingPlace(draw);
}

function draw() {
  showHeader(page, list.search);
  if (!page.overview) return;
  showPermit(page.overview.permit);
  showInstances(page.overview);
  list.show();
}

watchTokenForm(refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
